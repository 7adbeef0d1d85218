"""The one HTTP server, with its token, health, metrics and page styles."""
