"""Reading images, tables and arrays, and splitting their rows."""
