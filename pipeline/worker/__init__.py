"""The Faust worker, and the only code that imports Faust."""
