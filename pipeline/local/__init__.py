"""The local stack: Apache Kafka and embedded ClickHouse as child processes, and their supervisor."""
