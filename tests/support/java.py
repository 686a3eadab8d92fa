"""Jars and a compiler for Java programs. The runtime has no compiler, so Eclipse's stands in."""

import hashlib

import platformdirs
from jgo.maven import MavenContext

COMPILER = "org.eclipse.jdt:ecj:3.43.0", "c786468c65e906498e7e36ece4e0d04c6d3dd34c9a61b34a3a5b512801911a82"
# Kafka's own jars hold what it depends on.
AVRO = "org.apache.avro:avro:1.12.0", "1f5fbfff9b7427d6832cc3031a3c81413d3e21d9e2551847d9231c28493f9492"


def jar(coordinates, digest):
    cache = platformdirs.user_cache_path("tidemark") / "test-jars"
    maven = MavenContext(repo_cache=cache, local_repos=[], timeout=30)
    path = maven.create_dependency(coordinates).artifact.resolve()
    assert hashlib.sha256(path.read_bytes()).hexdigest() == digest, f"{path} is damaged: delete it"
    return path
