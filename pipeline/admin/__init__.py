"""What an operator does to a whole deployment: set it up, back it up, restore it and spread its homes."""
