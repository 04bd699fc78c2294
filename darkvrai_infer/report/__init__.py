"""Result visualization: an HTML report and a side-by-side preview video."""
