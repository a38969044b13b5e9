"""File-to-file predictions that outlive the request, and the process."""
