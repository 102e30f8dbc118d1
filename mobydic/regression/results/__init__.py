"""What a fit returns, and the figures that it works out on request."""
