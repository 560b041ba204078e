"""Results as figures and self-contained HTML pages."""
