"""Model calls: three APIs, over HTTP or through a child process."""
