"""Files to data frames, and data frames to numbers.

`reading` and `writing` are the ways in and out. A file that is read passes through three stages:

1. Bytes to `cells.Cells`. `sources` opens it, and `formats` hands it to `delimited`, `workbook`, `parquet` or
   `arff`. The first two give `grids`, in which `header` and `layout` find the table.
2. Cells to kinds, for a first file only. `inference` asks `kinds` what each column holds, and the answers are
   kept as a `record.Reading`, by which later files are read.
3. Cells to values, in `conversion`. `numbers`, `dates` and `words` know the spellings. `number_reader` and
   `date_reader` choose between `conventions` where a cell can be read two ways.

`encoder`, with `inputs` and `summaries`, turns any frame into numbers, and needs none of the above.
"""
