"""HTML pages, charts and terminal text for stored runs. This package neither trains nor scores."""
