"""The `tidemark` command, with a worker whose steps are traced and can be sabotaged."""

from pipeline.cli.main import main

if __name__ == "__main__":  # Not in a worker's child process, which only tries messages.
    from tests.faults import batch_steps, compaction_steps  # noqa: F401

    main()
