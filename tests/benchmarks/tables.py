def format_table(rows):
    """Format `rows`, a list of dictionaries, as a Markdown table with aligned columns."""
    header = {column: column for row in rows for column in row}
    widths = {
        column: max(3, *(len(row.get(column, "")) for row in [header, *rows])) for column in header
    }
    separator = {column: "-" * width for column, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row.get(column, "").ljust(widths[column]) for column in header) + " |"
        for row in [header, separator, *rows]
    )
