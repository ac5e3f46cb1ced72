"""What the commands do: training runs, their folders and ranks, and evaluation jobs."""
