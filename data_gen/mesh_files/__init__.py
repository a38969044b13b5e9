"""Mesh files to plain arrays. It imports little, as uploads are parsed in a process of its own."""
