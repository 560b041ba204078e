"""The compiled loops. They check nothing: the modules above hand them arrays of the right shapes."""
