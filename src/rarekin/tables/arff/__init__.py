"""Weka's ARFF format, dense and sparse, and KEEL's dialect of it."""
