"""`transsmap join`: from a study and a site's own table to that site's config."""
