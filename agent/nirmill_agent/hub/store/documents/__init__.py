"""The tables of certificates, and of what each site prints on them."""
