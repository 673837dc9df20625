"""Figures, tables and the HTML page, all drawn from results.json."""
