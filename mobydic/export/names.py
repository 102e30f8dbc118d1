"""Users' text in generated code: names that are safe as identifiers, and words safe in comments."""

import re
import unicodedata
from typing import Any

from mobydic.errors import InputError

MAX_LENGTH = {"C": 64, "VHDL": 64, "MATLAB": 63}
DEFAULT_NAME = "lookup_table"  # `table` is a keyword of Verilog, and a built-in of MATLAB
SENSOR_NAME = "sensor"  # the default for a sensor in C and VHDL

_C_AND_CPP = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int linux long main mutable namespace new noexcept not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return
    short signed sizeof static static_assert static_cast std struct switch template this
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned
    using virtual void volatile while xor xor_eq
"""
# A function of one of these names would replace the library's, and a header would hide its own.
_C_LIBRARY = """
    abort abs alloca assert atexit atof atoi atol atoll bcmp bcopy bsearch bzero calloc clearerr
    clock complex ctype div errno exit fclose features fenv feof ferror fflush ffs fgetc fgetpos
    fgets fopen fork fprintf fputc fputs fread free freopen fscanf fseek fsetpos ftell fwrite getc
    getchar getenv gets imaxabs index inttypes isalnum isalpha isascii isblank iscntrl isdigit
    isfinite isgraph isinf islower isnan isprint ispunct isspace isupper isxdigit labs ldiv limits
    llabs lldiv locale longjmp malloc math memchr memcmp memcpy memmove memset offsetof perror
    printf putc putchar puts qsort raise rand realloc remove rename rewind rindex scanf setbuf
    setjmp setvbuf signal signbit snprintf sprintf srand sscanf stdarg stdbool stddef stderr stdin
    stdint stdio stdlib stdout strcat strchr strcmp strcpy strcspn strftime string strlen strncat
    strncmp strncpy strpbrk strrchr strspn strstr strtod strtol system time tmpfile tmpnam tolower
    toupper ungetc va_list vfprintf vfscanf vprintf vscanf vsnprintf vsprintf vsscanf wchar wctype
    BUFSIZ EOF FILE INFINITY NAN NULL
"""
_C_MATH = """
    acos acosh asin asinh atan atan2 atanh cabs cacos carg casin catan cbrt ccos ceil cexp cimag
    clog conj copysign cos cosh cpow cproj creal csin csqrt ctan erf erfc exp exp10 exp2 expm1 fabs
    fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb j0 j1 jn ldexp lgamma llrint
    llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow
    remainder remquo rint round scalbln scalbn sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_VHDL = """
    abs access after alias all and architecture array assert assume assume_guarantee attribute begin
    block body buffer bus case component configuration constant context cover default disconnect
    downto else elsif end entity exit fairness file for force function generate generic group
    guarded if impure in inertial inherit inout is label library linkage literal loop map mod nand
    new next nor not null of on open or others out package parameter port postponed procedure
    process property protected pure range record register reject release rem report restrict
    restrict_guarantee return rol ror select sequence severity shared signal sla sll sra srl strong
    subtype then to transport type unaffected units until use variable vmode vprop vunit wait when
    while with xnor xor
"""
# An entity of one of these names would hide a library, or something that the circuit takes from it.
_VHDL_LIBRARY = """
    boolean character failure false ieee integer maximum minimum natural ns positive resize
    rising_edge shift_left shift_right signed std std_logic std_logic_vector string to_integer
    to_signed to_string to_unsigned true unsigned work
"""
# A design in Verilog or SystemVerilog could not name such an entity. `table` is left out, so that
# one name can serve a function's C and its VHDL; the report then advises another.
_VERILOG = """
    accept_on always always_comb always_ff always_latch assign automatic before bind bins binsof bit
    break buf bufif0 bufif1 byte casex casez cell chandle checker class clocking cmos config const
    constraint continue covergroup coverpoint cross deassign defparam design disable dist do edge
    endcase endchecker endclass endclocking endconfig endfunction endgenerate endgroup endinterface
    endmodule endpackage endprimitive endprogram endproperty endsequence endspecify endtable endtask
    enum event eventually expect export extends extern final first_match foreach forever fork
    forkjoin genvar global highz0 highz1 iff ifnone ignore_bins illegal_bins implements implies
    import incdir include initial input inside instance int interconnect interface intersect join
    join_any join_none large let liblist local localparam logic longint macromodule matches medium
    modport module negedge nettype nexttime nmos noshowcancelled notif0 notif1 output packed pmos
    posedge primitive priority program pull0 pull1 pulldown pullup pulsestyle_ondetect
    pulsestyle_onevent rand randc randcase randsequence rcmos real realtime ref reg reject_on repeat
    rnmos rpmos rtran rtranif0 rtranif1 s_always s_eventually s_nexttime s_until s_until_with
    scalared shortint shortreal showcancelled small soft solve specify specparam static strong0
    strong1 struct super supply0 supply1 sync_accept_on sync_reject_on tagged task this throughout
    time timeprecision timeunit tran tranif0 tranif1 tri tri0 tri1 triand trior trireg typedef union
    unique unique0 until_with untyped uwire var vectored virtual void wait_order wand weak weak0
    weak1 wildcard wire within wor
"""
_MATLAB_AND_OCTAVE = """
    arguments break case catch classdef continue do else elseif end end_try_catch
    end_unwind_protect endarguments endclassdef endenumeration endevents endfor endfunction endif
    endmethods endparfor endproperties endspmd endswitch endwhile enumeration events for function
    global if methods otherwise parfor persistent properties return spmd switch try until
    unwind_protect unwind_protect_cleanup while
"""
# A function of one of these names would hide one that the export calls, or that most scripts do.
_MATLAB_LIBRARY = """
    abs accumarray all ans any cat ceil cell cellfun char class cos cummax cumprod cumsum diff disp
    double eps error eval exp false find floor fprintf full horzcat Inf inf interp1 interp2 interpn
    isa ischar isempty isfinite islogical ismatrix ismember isnan isnumeric isreal isscalar isvector
    length load log log2 logical mat2str max mean min NaN nan nargin nargout ndims numel ones pi
    plot prod pwas_clamped pwas_evaluate pwas_extended pwas_locate pwas_multilinear pwas_prepare
    pwas_rows pwas_ruler pwas_strays pwas_sum pwas_terms repmat reshape round save sin single size
    sort sprintf sqrt sscanf strcmp string struct sum true vertcat warning zeros
"""
RESERVED = {
    "C": re.compile(
        "|".join((_C_AND_CPP + _C_LIBRARY).split())
        + f"|({'|'.join(_C_MATH.split())})[fl]?"
        + r"|(u?int\w*|size|ssize|ptrdiff|wchar|wint|fpos|char\d+)_t"
        + r"|(U?INT|SIZE|FLT|L?DBL|SEEK)[A-Z0-9]*_[A-Z0-9_]+"
    ),
    "VHDL": re.compile("|".join((_VHDL + _VHDL_LIBRARY + _VERILOG).split()), re.IGNORECASE),
    "MATLAB": re.compile("|".join((_MATLAB_AND_OCTAVE + _MATLAB_LIBRARY).split())),
}
# On Windows these name devices, whatever the suffix, so such a file cannot even be checked out.
DEVICES = re.compile(r"aux|con|nul|prn|com\d|lpt\d", re.IGNORECASE)
_SPELLED = str.maketrans({"°": "deg", "μ": "u", "Ω": "Ohm", "ß": "ss", "·": "."})


def checked_name(name: Any, language: str) -> str:
    """Return a name for files and an entry point, or refuse it and propose one.

    It is never changed silently: that would write to files that the user did not name.
    """
    if not isinstance(name, str):
        raise InputError(f"name must be a string, not {type(name).__name__}")
    if name != (usable := identifier(name, language)):
        raise InputError(
            f"name {name!r} cannot be used in {language}. A name starts with a letter, has up to "
            f"{MAX_LENGTH[language]} ASCII letters, digits and single underscores, and is no "
            f"keyword, library name or device of Windows. Try name={usable!r}"
        )
    return name


def identifier(text: str, language: str) -> str:
    """Return the nearest name to any text that a language accepts.

    Args:
        text: Such as a column's name.
        language: "C", "VHDL" or "MATLAB".

    Example:
        >>> from mobydic.export import identifier
        >>> identifier("Öl-Druck (bar)", "C"), identifier("signal", "VHDL")
        ('Ol_Druck_bar', 'table_signal')
    """
    name = words_of(text)
    if not name[:1].isalpha() or RESERVED[language].fullmatch(name) or DEVICES.fullmatch(name):
        name = f"lookup_{name or 'table'}" if language == "MATLAB" else f"table_{name}"
    return name[: MAX_LENGTH[language]].rstrip("_")


def words_of(text: str) -> str:
    """Return the ASCII letters and digits of a text, with an underscore between its words."""
    return "_".join(re.findall("[A-Za-z0-9]+", _unaccented(text)))


def quoted(text: str) -> str:
    """Return text in quotes, as printable ASCII that cannot end, nest or continue a comment."""
    plain = _unaccented(text).encode("unicode_escape").decode().replace('"', "'")
    return '"' + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain) + '"'


def _unaccented(text: str) -> str:
    parts = unicodedata.normalize("NFKD", text).translate(_SPELLED)
    return "".join(part for part in parts if not unicodedata.combining(part))
