"""What every page gets: checks of origin, account, role and site, rendering and live updates."""
