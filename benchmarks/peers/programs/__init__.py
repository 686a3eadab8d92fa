"""The peers themselves. They import nothing of Tidemark's, so that they run in any environment."""
