"""Read historical transactions from CSV, TSV, JSON Lines or Parquet files.

blocks        detects the format and header, and yields blocks of unparsed rows
cell_parsers  one parser for each supported number, time and label format
parquet       reads a Parquet file, or a directory of them
columns       selects the parser that accepts every cell of a column
file          `read_history`, the entry point
"""
