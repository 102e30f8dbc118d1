  -- The bits as text, which VHDL-93 has no function for.
  function image_of(bits : std_logic_vector) return string is
    constant ORDERED : std_logic_vector(1 to bits'length) := bits;
    variable letters : string(ORDERED'range);
  begin
    for k in ORDERED'range loop
      letters(k) := std_logic'image(ORDERED(k))(2);
    end loop;
    return letters;
  end function;
