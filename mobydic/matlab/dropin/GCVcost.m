function cost = GCVcost(H, Q, G, d, w, lambda)
% GCVCOST  The exact leave-one-out mean squared error, despite the name. H is G'G.
cost = call_python('GCVcost', {H, Q, G, d, w, lambda});
end
