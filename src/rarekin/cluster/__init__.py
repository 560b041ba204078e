"""The same searches and estimators on a Dask cluster."""
