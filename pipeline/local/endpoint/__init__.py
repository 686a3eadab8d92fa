"""ClickHouse's HTTP interface in front of chDB, which is the real engine but cannot listen on a port."""
