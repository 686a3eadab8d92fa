pytest_plugins = [
    "tests.support.suites",
    "tests.support.servers",
    "tests.support.deployment",
    "tests.support.api",
]
