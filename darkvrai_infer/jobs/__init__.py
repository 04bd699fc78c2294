"""File-level operations: run, evaluate, pack-submission, info and demo."""
