"""An evaluation's HTML report, and the plots and audio in it."""
