"""Results, stations and charts as people read them. Nothing here decides, stores or serves."""
