"""NTL (Wang et al., ICLR 2022), with the GAN of its source-only form."""
