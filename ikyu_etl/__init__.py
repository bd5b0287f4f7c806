"""The daily ETL of the hotel site ikyu."""
