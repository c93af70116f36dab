"""The summary, audits, plots and the HTML report."""
