"""A file, or a folder, for each format of table. `base` says what one provides."""
