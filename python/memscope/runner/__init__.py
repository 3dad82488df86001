"""`memscope-test`: choose the test files that a change affects, and run each under the recorder."""
