# Joins page.html, page.css and page.js into one page, as a string in page_text.h.
foreach(part html css js)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/page.${part} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${CMAKE_CURRENT_LIST_DIR}/page.${part})
endforeach()
string(REPLACE [[<link rel="stylesheet" href="page.css">]] "<style>\n${css}</style>" html "${html}")
string(REPLACE [[<script src="page.js">]] "<script>\n${js}" html "${html}")
file(CONFIGURE OUTPUT page_text.h @ONLY
     CONTENT [[inline constexpr char kPageText[] = R"page(@html@)page";]])
target_include_directories(railyard-report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
