"""Files to data frames, and data frames to numbers.

`read` and `write` are the entry points for files. Reading has three stages:

1. Bytes to a `RawTable`. `formats` picks a reader by the file's content, and finds the header and the rows.
2. For training data, `parsing.infer` finds each column's kind and style. They are saved as a `TableSchema`.
3. `parsing.convert` turns raw cells into typed values by a schema, for training data and later tables alike.

`frames` applies stages 2 and 3 to a data frame or an array, and `encoder` turns the result into numbers.
"""
