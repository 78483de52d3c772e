"""The report: one offline page about a workspace. `page` puts together the chapters that the rest make."""
