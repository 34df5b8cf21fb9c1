"""Tables: column kinds, schema inference, encoding and subsampling."""
