"""H-NTL (Hong et al., ICLR 2024), with its VAE and its variants."""
