"""General utilities that know nothing about graphs: errors, specs, arrays, files and threads."""
