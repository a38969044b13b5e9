"""The `fieldcast` command."""
