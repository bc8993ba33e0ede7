# Joins NAME.html, common.css, NAME.css, common.js and NAME.js into one page, as the string CONSTANT
# in NAME_text.h.
function(embed_page name constant)
  set(files ${name}.html common.css ${name}.css common.js ${name}.js)
  list(TRANSFORM files PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  list(POP_FRONT files page)
  file(READ ${page} html)
  foreach(file ${files})
    file(READ ${file} text)
    get_filename_component(part ${file} NAME)
    string(REPLACE "<link rel=\"stylesheet\" href=\"${part}\">" "<style>\n${text}</style>" html
                   "${html}")
    string(REPLACE "<script src=\"${part}\">" "<script>\n${text}" html "${html}")
  endforeach()
  file(CONFIGURE OUTPUT ${name}_text.h @ONLY CONTENT [[#pragma once
inline constexpr char @constant@[] = R"page(@html@)page";]])
endfunction()

embed_page(page kPageText)
embed_page(report kReportText)
target_include_directories(railyard-parts PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
