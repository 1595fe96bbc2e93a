"""`fraud-triage inspect`: builds a starter policy from a sample of a topic or a file."""
