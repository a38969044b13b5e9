"""The routes of fieldcast's own API."""
