pytest_plugins = ["tests.support.servers", "tests.support.deployment", "tests.support.api"]
