"""The journal's SQLite tables: their migrations, and the way in and out of them."""
