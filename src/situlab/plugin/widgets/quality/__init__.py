"""The Quality widget, with a module for each of its pages."""
