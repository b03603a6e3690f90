"""Load users' data in three stages: `readers`, `inference` and `build`. See `loading`."""
