function Q = QMatrix(D, P)
% QMATRIX  The sparse Q = L'L of order 1, where L has a row for the slope along each grid edge.
Q = call_python('QMatrix', {D, P});
end
