"""Array routines that methods share."""
