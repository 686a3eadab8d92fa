"""History as files: CSV, JSON Lines and Parquet."""
