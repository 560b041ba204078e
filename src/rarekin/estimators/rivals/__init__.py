"""The methods that DNN is compared with. `rarekin.rivals` is their public home."""
